"""The [monitoring] table: the optional read-only server."""

from ipaddress import IPv4Address

from pydantic import Field, IPvAnyAddress

from autohedge.domain.units import Section


class MonitoringSettings(Section):
    port: int | None = Field(None, ge=1, le=65_535)
    address: IPvAnyAddress = IPv4Address("127.0.0.1")
    host_names: tuple[str, ...] = ()
