"""Finds where a role sees in the clear what is withheld from it, or cannot be proved not to.

Once a write has read a dataset that holds withheld data, its output may hold that data. Only proof
narrows this to certain columns, and only proof ends it.

| step | module |
| --- | --- |
| read each dataset's ledger and grants | `datasets` |
| make a graph of fields, each as it was when it was read | `building`, into a `graph` |
| tell the edges that are proved from those in doubt | `accounting` |
| spread what is withheld along the proved edges | `secrets`, with a `flow` |
| spread the doubts | `unchecked` |
| apply the policy, and explain each result | `rulings`, `findings`, `advice` |

A *secret* is a field's data together with the roles from which it is withheld. A *doubt* is a place
where data may have gone without proof either way; its edges are *doubtful*, and lead to unchecked
places instead of findings. Sets of roles are integers, with the bits that `datasets.RoleBits` gives
out.
"""
