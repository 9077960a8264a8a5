"""What a key, or a group of people, may do."""

from enum import StrEnum


class Scope(StrEnum):
    PREDICT = "predict"
    OUTCOMES = "outcomes"
    READ = "read"
    WORKLIST = "worklist"
