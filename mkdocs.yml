site_name: loop-supervisor
site_description: Detects stuck LLM agents, and steers, retries or escalates them.
use_directory_urls: false  # The site then opens from the disk, with no server.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
plugins: [search]
hooks: [scripts/mkdocs_hooks.py]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as a code host gives, so that links work in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - first-config.md
      - upgrading.md
  - Guides:
      - guides/stopped-good-work.md
      - guides/missed-a-loop.md
      - guides/polling.md
      - guides/production.md
      - guides/fallback.md
      - guides/team.md
  - How it works:
      - detection.md
      - concepts.md
      - recovery.md
      - stream-monitor.md
      - step-monitors.md
      - glossary.md
      - benchmarks.md
  - Coding CLIs and logs:
      - coding-clis.md
      - scan.md
      - log-formats.md
      - calibration.md
  - Your Python program:
      - supervise.md
      - frameworks.md
      - guard.md
  - The gateway:
      - gateway.md
      - clients.md
      - ollama.md
      - gemini.md
      - access.md
      - deployment.md
  - Launched agents:
      - python.md
      - configuration.md
      - providers.md
      - local-models.md
      - tools.md
      - mcp.md
      - workspace.md
      - limits.md
      - checklist.md
      - approval.md
      - typed-results.md
      - supervision.md
      - fleet.md
  - Operations:
      - policy.md
      - commands.md
      - events.md
      - journal.md
      - dashboard.md
      - http-api.md
      - monitoring.md
  - Reference:
      - reference/python.md
      - reference/config.md
      - reference/commands.md
      - reference/events.md
      - reference/routes.md
  - Contributors:
      - contributing.md
      - architecture.md
