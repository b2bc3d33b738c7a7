"""The SQLite tables. Each row is one record as JSON, beside the columns that it is found by.

Money is text inside that JSON: SQLite would round a Decimal to a float and overflow on a u64.
"""

from datetime import datetime

from sqlmodel import Field, SQLModel


class AccountRow(SQLModel, table=True):
    """The only row: whose ledger this is, and its present books."""

    __tablename__ = "account"
    id: int = Field(primary_key=True)
    mode: str
    wallet: str | None
    books: str


class HistoryRow(SQLModel):
    number: int | None = Field(default=None, primary_key=True)
    time: datetime = Field(index=True)
    record: str


class RunRow(HistoryRow, table=True):
    __tablename__ = "runs"
    id: str = Field(unique=True)


class RunEventRow(HistoryRow, table=True):
    __tablename__ = "agent_answers"
    run_id: str = Field(index=True)


class OrderRow(HistoryRow, table=True):
    __tablename__ = "orders"
    id: str = Field(unique=True)
    run_id: str | None = Field(index=True)
    state: str
    signature: str | None = Field(index=True)


class JudgementRow(HistoryRow, table=True):
    __tablename__ = "verdicts"
    order_id: str = Field(index=True)


class TradeRow(HistoryRow, table=True):
    __tablename__ = "fills"
    order_id: str = Field(unique=True)  # a second line of defence against booking a fill twice


class TransferRow(HistoryRow, table=True):
    __tablename__ = "transfers"


class EquityMarkRow(HistoryRow, table=True):
    __tablename__ = "equity_marks"


class EventRow(HistoryRow, table=True):
    __tablename__ = "events"
