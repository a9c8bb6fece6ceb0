from par_supervisor.features import Host


async def attach(host: Host) -> None:
    pass
