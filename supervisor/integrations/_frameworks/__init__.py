"""What the adapters for agent frameworks share, and the readers of each framework's messages.

An adapter reads its framework's history and the newest reply, and gives them to `Conversations.judge`. That
finds the conversation's Guard, and reports the events. The adapter then carries out the `Ruling`.
"""
