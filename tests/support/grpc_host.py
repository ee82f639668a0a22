"""grpc_host.py CERTIFICATE KEY serves /test.Echo/Repeat by gRPC's own library, and prints its port."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def repeat(messages, context):
    """Answers each message as it comes. "fail" ends the call with an error."""
    count = 0
    for message in messages:
        if message == b"fail":
            context.abort(grpc.StatusCode.NOT_FOUND, "as asked")
        count += 1
        yield message.upper()
    context.set_trailing_metadata([("x-count", str(count))])


if __name__ == "__main__":
    certificate, key = (Path(path).read_bytes() for path in sys.argv[1:])
    methods = {"Repeat": grpc.stream_stream_rpc_method_handler(repeat)}
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("test.Echo", methods)])
    port = server.add_secure_port("0.0.0.0:0", grpc.ssl_server_credentials([(key, certificate)]))
    server.start()
    print(port, flush=True)
    server.wait_for_termination()
