from rte.mpi.engine.channel import Channel
from rte.mpi.engine.operation import Operation
from rte.mpi.engine.pickling import Payload

class Transmission(Operation):
    channel: Channel

def buffered_sends() -> list[Transmission]: ...
def send_payload(channel: Channel, payload: Payload, peer: int, tag: int) -> Transmission: ...
def receive_payload(channel: Channel, peer: int, tag: int) -> Transmission: ...
