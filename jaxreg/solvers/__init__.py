"""From a `Problem` to each fold's `Path`: three methods, one fallback and one certificate."""
