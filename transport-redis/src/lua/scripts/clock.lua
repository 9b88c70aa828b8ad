-- Reads the time by which messages fall due, in microseconds.

check_reader()
return read_reply(now_micros())
