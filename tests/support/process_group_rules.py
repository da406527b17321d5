"""What the hooks take ProcessGroupNCCL to do. It is checked on the model, and on a real GPU."""


def check_process_group(rank, device):
    """`rank` has the `group`, and `all_reduce`, `isend` and `irecv` that return their Work."""
    assert rank.all_reduce(async_op=False) is None
    rank.all_reduce(async_op=True).wait()

    rank.group._start_coalescing(device)
    assert (rank.isend(), rank.irecv()) == (None, None)
    rank.group._end_coalescing(device).wait()

    rank.group._start_coalescing(device)
    rank.all_reduce(async_op=False)
    assert rank.group._end_coalescing(device) is None

    rank.group._start_coalescing(device)
    assert rank.group._end_coalescing(device) is None
