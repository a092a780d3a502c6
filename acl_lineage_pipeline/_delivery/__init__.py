"""Getting admitted facts to exporters: in order, with retries, and with every one counted.

`Router` admits a batch: through each pipeline's processors, into its state, and into every lane
or none. A `Lane` stands before one exporter, and is put together from:

    Queue        holds the facts, in memory or in SQLite
    Scheduler    says which of them may go now
    Sender       calls the exporter, and tries again as the RetryPolicy says
    Counters     what became of each fact

A fact is *settled* once it has its outcome, such as `sent` or `rejected`. An ordinary exporter is
handed a `Delivery`, and a catalog's exporter one of the types in `updates.py`.
"""
