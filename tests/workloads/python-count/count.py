"""The running count of each client's requests."""

from stylus import Context, Record, Results


def process(request: Record, context: Context) -> Results:
    state = context.state
    hits = state["hits"] = state.get("hits", 0) + 1
    return {"client": request["client"], "hits": hits}
