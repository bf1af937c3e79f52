"""Runs of an agent in a browser."""

from benchmarks.loopset.transcript import Run


def _page(run: Run, body: str) -> str:
    menu = " ".join(f"[{number}] link {word}" for number, word in enumerate(run.lang.words[:8]))
    return f"Village Market\n{menu}\n\n{body}\n\n[20] button Next\nAbout | Delivery | Privacy | Contact"


def _offers(run: Run) -> str:
    words = run.rng.sample(run.lang.words, 4)
    return "\n".join(f"{word}: {run.rng.randint(1, 99)}.{run.rng.randint(10, 99)}" for word in words)


def _browse(run: Run, pages: int) -> str:
    """Read `pages` pages of the catalogue, and give the last."""
    run.user("Find the cheapest offer in the market, and order it.")
    run.call("open", page := _page(run, _offers(run)), url="https://market.example/offers")
    for number in range(2, pages + 1):
        run.call("click", page := _page(run, f"Page {number}\n{_offers(run)}"), element=20)
    return page


def next_page(run: Run) -> None:
    _browse(run, run.rng.randint(8, 40))


def fill_form(run: Run) -> None:
    order = {word: run.rng.randint(1, 9) for word in run.rng.sample(run.lang.words, run.rng.randint(6, 16))}
    run.user(f"Fill in the order form: {order}")
    filled = dict.fromkeys(order, "")

    def form() -> str:
        return _page(run, "\n".join(f"textbox {word} = '{value}'" for word, value in filled.items()))

    run.call("open", form(), url="https://market.example/order")
    for word, amount in order.items():
        filled[word] = str(amount)
        run.call("type", form(), field=word, text=str(amount))
    run.call("click", _page(run, "Thank you. Your order is on its way."), element=20)


def scroll_and_look(run: Run) -> None:
    run.user("Read the whole of the village's news feed.")
    for sentence in run.lang.shuffled(run.rng)[: run.rng.randint(6, 12)]:
        run.call("scroll", "Scrolled.", direction="down")
        run.call("snapshot", _page(run, sentence))


def busy_server(run: Run) -> None:
    run.user("Note the prices on each stall's page.")
    for word in run.rng.sample(run.lang.words, run.rng.randint(4, 10)):
        url = f"https://market.example/stalls/{word}"
        for _ in range(run.rng.choice([0, 0, 1, 2, 3])):
            run.call("open", "Error 503: the server is busy, try again shortly", url=url)
        run.call("open", _page(run, _offers(run)), url=url)


def dead_button(run: Run) -> None:
    page = _browse(run, run.rng.randint(2, 10))
    for _ in run.stuck():
        run.call("click", page, element=20)


def past_the_end(run: Run) -> None:
    _browse(run, last := run.rng.randint(2, 10))

    def visit(number: int) -> None:
        page = _page(run, f"Page {number} of {last}\nThere are no more offers.")
        run.call("open", page, url=f"https://market.example/offers?page={number}")

    visit(last + 1)
    for turn in run.stuck():
        visit(last + 2 + turn)


def login_circle(run: Run) -> None:
    _browse(run, run.rng.randint(1, 6))

    def circle() -> None:
        token = f"{run.rng.getrandbits(64):016x}"
        run.call(
            "open", _page(run, f"Sign in to go on. /login?state={token}"), url="https://market.example/pay"
        )
        run.call("type", _page(run, "textbox user = 'guest'"), field="user", text="guest")
        run.call("click", _page(run, "Guests cannot order."), element=20)

    circle()
    for _ in run.stuck()[::2]:
        circle()


def reworded_search(run: Run) -> None:
    _browse(run, run.rng.randint(1, 6))
    words = run.rng.sample(run.lang.words, 5)

    def search() -> None:
        query = " ".join(run.rng.sample(words, run.rng.randint(3, 5)))
        run.call("search", _page(run, f"Nothing matches {query}."), query=query)

    search()
    search()
    for _ in run.stuck():
        search()


PRODUCTIVE = [next_page, fill_form, scroll_and_look, busy_server]
STUCK = [dead_button, past_the_end, login_circle, reworded_search]
