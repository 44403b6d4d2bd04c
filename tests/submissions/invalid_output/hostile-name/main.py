"""Names a file with terminal escapes and bytes that are no text."""

import honest

honest.finish()
(honest.OUTPUT / "\x1b[2J\udcff.png").touch()
