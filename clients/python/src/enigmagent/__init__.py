"""A client for enigmagent: call the operations that you were granted, and never see a key."""

from .client import AsyncVaultClient, VaultClient
from .errors import ApprovalPending, VaultError
from .results import Decision, Operation, OperationResult, VaultEntry, VaultStatus

__all__ = [
    "ApprovalPending",
    "AsyncVaultClient",
    "Decision",
    "Operation",
    "OperationResult",
    "VaultClient",
    "VaultEntry",
    "VaultError",
    "VaultStatus",
]
