"""What a producer plants in code, plans, variables, errors and statistics reaches no backend."""

import re
from urllib.parse import unquote

import pytest

from tests.producers.test_details import detailed_event

from .scenario import deliver


@pytest.mark.parametrize("outcome", ["COMPLETE", "FAIL"])
def test_details_are_sent_and_no_secret_is(doubled, outcome):
    requests = []
    doubled.double.hold = lambda request, moment: requests.append(request)
    deliver(doubled, [detailed_event("START")], [detailed_event(outcome)], [detailed_event()])
    sent = " ".join(unquote(f"{x.path} {x.query}") + x.content.decode() for x in requests)
    assert "Cleans the rows" in sent
    assert "Loaded from mysql://h/d" in sent
    assert not re.findall(r"SECRET|(?<![\w-])4711(?![\w-])", sent)
