"""Errors name command-line options. In the page they name its own controls."""

_CONTROLS = {
    "--base-url": "the server in Settings",
    "--api-key": "the key in Settings",
    "--judge-model": "the judge in Settings",
    "--model": "the model in Settings",
    "the same command": "Try again",
    "pass --mixed-judges": "allow different judges",
}


def for_the_page(message: str) -> str:
    for option, control in _CONTROLS.items():
        message = message.replace(option, control)
    return message[:1].upper() + message[1:] if message.startswith("the ") else message
