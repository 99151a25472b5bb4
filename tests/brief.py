"""The `instantforget` command, with the referee's lessons cut short."""

import sys
from unittest import mock

SHORT_LESSON = 8e6

if __name__ == "__main__":
    from instantforget_cli import main

    if sys.argv[1] == "calibrate":
        mock.patch("instantforget_calibration.referee.teaching.MOST_PIXELS", SHORT_LESSON).start()
    main()
