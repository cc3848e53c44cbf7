"""Lines for the machine's console, which GetConsoleOutput and `health.issues` show."""


def say(message: str) -> None:
    print(f"marram: {message}", flush=True)


def complain(message: str) -> None:
    say(f"error: {message}")
