"""The ways of refusing a batch. Each route turns them into the codes that its senders understand."""


class RefusalError(Exception):
    """`status` is HTTP's."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class BusyError(RefusalError):
    def __init__(self, text: str = "too many batches are arriving at once; try again") -> None:
        super().__init__(503, text)
