"""Doing what logs are due for. It is private to elsai.

`drive` works on one log until it rests. The `EmbeddedLoop` and Temporal's activity only find logs for it.
A `Timetable` fires schedules beside either.
"""
