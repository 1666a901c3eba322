"""Perfetto's own trace processor, as its web UI runs it: WebAssembly in a browser's worker."""

import base64
import copy
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf.message_factory import GetMessageClass
from perfetto.common.query_result_iterator import QueryResultIterator
from perfetto.trace_processor.platform import PlatformDelegate
from perfetto.trace_processor.protos import ProtoFactory
from report import browser

from testbed.needs import require
from testbed.peers import environment

APPEND, FINALIZE, QUERY = 1, 2, 3
# The worker answers in pieces, and has sent the last once the final query's mark has come.
EXCHANGE = """
    const [requests, mark, done] = arguments, {port1, port2} = new MessageChannel();
    let answers = "";
    port2.onmessage = ({data}) => {
        for (const byte of data) answers += String.fromCharCode(byte);
        if (answers.includes(mark)) done(btoa(answers));
    };
    new Worker("engine_bundle.js").postMessage(port1, [port1]);
    port2.postMessage(Uint8Array.from(atob(requests), each => each.charCodeAt(0)));
"""
MARK = "that_was_all"


def query(trace_file, *queries):
    """Load the file, and return the rows of each SQL query."""
    pool = ProtoFactory(PlatformDelegate()).descriptor_pool
    Stream = GetMessageClass(pool.FindMessageTypeByName("perfetto.protos.TraceProcessorRpcStream"))
    requests = Stream()
    requests.msg.add(seq=0, request=APPEND, append_trace_data=trace_file.read_bytes())
    requests.msg.add(seq=1, request=FINALIZE)
    for number, sql in enumerate([*queries, f"select 1 as {MARK}"], 2):
        requests.msg.add(seq=number, request=QUERY).query_args.sql_query = sql
    loaded, _, *answers, _ = Stream.FromString(_exchange(requests.SerializeToString())).msg
    results = [each.query_result for each in answers]
    assert not any(each.error for each in (loaded.append_result, *results)), (loaded, results)
    return [list(map(copy.copy, QueryResultIterator(r.column_names, r.batch))) for r in results]


def _exchange(requests):
    require("chromium", "chromedriver")
    [processor] = environment("perfetto").rglob("trace_processor.wasm")
    files = partial(SimpleHTTPRequestHandler, directory=processor.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server, browser.start() as chromium:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            chromium.get(f"http://127.0.0.1:{server.server_port}/assets/")  # "/" would start the UI
            chromium.execute_script("history.replaceState(null, '', '/')")
            chromium.set_script_timeout(90)
            encoded = base64.b64encode(requests).decode()
            return base64.b64decode(chromium.execute_async_script(EXCHANGE, encoded, MARK))
        finally:
            server.shutdown()
