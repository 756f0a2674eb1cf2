"""What the two Python drivers share."""

import json
import sys
import threading

printing = threading.Lock()


def emit(event, **fields):
    with printing:
        print(json.dumps({"event": event, **fields}), flush=True)


def to_hex(data):
    return None if data is None else data.hex()


def from_hex(text):
    return None if text is None else bytes.fromhex(text)


def emit_record(partition, offset, timestamp, key, value, headers):
    emit(
        "record",
        partition=partition,
        offset=offset,
        timestamp=timestamp,
        key=to_hex(key),
        value=to_hex(value),
        headers=[[name, to_hex(data)] for name, data in headers or []],
    )


def emit_partitions(event, partitions):
    emit(event, partitions=[each.partition for each in partitions])


def input_records():
    for line in sys.stdin:
        record = json.loads(line)
        headers = [(name, from_hex(data)) for name, data in record["headers"]]
        yield from_hex(record["key"]), from_hex(record["value"]), headers, record["timestamp"]


def while_input_is_open(step):
    reader = threading.Thread(target=sys.stdin.read, daemon=True)
    reader.start()
    while reader.is_alive():
        step()


def given(settings):
    return {name: value for name, value in settings.items() if value is not None}


def main(commands, code_of):
    try:
        next(command for command in commands if command.__name__ == sys.argv[1])(**json.loads(sys.argv[2]))
    except Exception as error:
        emit("error", code=code_of(error), message=repr(error))
        sys.exit(1)
