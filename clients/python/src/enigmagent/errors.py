"""What the client raises."""

from typing import Any


class VaultError(Exception):
    """A refusal from the daemon, or a failure to get its answer.

    Attributes:
        code: A stable name for the cause, such as `operation_not_allowed`.
        message: What is wrong, and what would work.
        status: The daemon's HTTP status, if it answered.
        sent: Whether the request may have taken effect, so that repeating it may repeat that.
        api_status: The API's own status, if one came.
        retry_after: Seconds to wait before trying again, if the daemon named any.
        rule: The name of the rule or limit behind it, if any.
        approval: The id under which the call was held for a person, if it was.
    """

    def __init__(
        self,
        code: str,
        message: str = "",
        *,
        status: int | None = None,
        sent: bool = False,
        api_status: int | None = None,
        retry_after: int | None = None,
        rule: str | None = None,
        approval: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.status = status
        self.sent = sent
        self.api_status = api_status
        self.retry_after = retry_after
        self.rule = rule
        self.approval = approval

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else self.code

    def to_dict(self) -> dict[str, Any]:
        """The refusal in the daemon's own shape, plus any `approval`."""
        details = {
            "sent": self.sent,
            "status": self.api_status,
            "retry_after": self.retry_after,
            "rule": self.rule,
            "approval": self.approval,
        }
        known = {name: value for name, value in details.items() if value}
        return {"error": self.code, "message": self.message, **known}


class ApprovalPending(VaultError):
    """A rule holds the call, and it has no result yet. `wait_for(error.approval)` waits on.

    `sent` is true, since the daemon makes the call whenever a person approves it.
    """

    approval: str
