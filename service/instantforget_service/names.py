"""Streams and keys have names that are safe in a URL, a log and a metric label."""

import re

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
NAME_RULE = "1 to 64 letters, digits, '_', '.' or '-', starting with a letter or digit"

is_name = re.compile(NAME_PATTERN).fullmatch
