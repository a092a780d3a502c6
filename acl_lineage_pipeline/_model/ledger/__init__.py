"""The ledger: what may have gone into each dataset, and when. Only `exposure` reads it.

    10:00  INSERT INTO stage SELECT ssn FROM people    stage:  write 10:00
    10:05  INSERT INTO report SELECT * FROM stage      report: write 10:05
    10:10  DROP TABLE stage                            stage:  write 10:00, drop 10:10

The lineage that catalogs display is kept tidy, so it believes producers and forgets. A ledger
only notes what each fact said and at what time, and draws no conclusion. That `report` read `stage`
before the DROP is worked out when someone asks, so the order in which facts arrive does not matter.

| module | job |
| --- | --- |
| `bodies` | what a write, a definition or a set of grants says |
| `statements` | reads those from a fact |
| `recording` | turns facts into events |
| `timeline` | reads a ledger: when its dataset was emptied, and what was in force when |
| `editing` | adds events, and keeps a ledger within its bounds |
| `withholding` | which fields stay withheld after their mask has gone |
| `transfer` | copies, merges, evicts and forgets ledgers |
| `filtering` | passes a copy through today's filters |
| `importing` | builds ledgers from what an earlier release stored |
"""
