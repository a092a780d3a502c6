"""`acl-lineage demo`."""

from tests.support import cli


def test_it_shows_what_arrived_a_path_a_finding_and_an_unchecked_place():
    result = cli("demo")
    assert result.returncode == 0, result.stderr
    arrived, _, answers = result.stdout.partition("Summary")
    assert "spend * ? WHERE id = ?" in arrived
    assert "sales.public" not in arrived
    assert "openlineage: sent 17 of 17\ncatalog: sent 19 of 19" in answers
    assert "mart.main.profiles__dbt_tmp.tax_id (dropped)" in answers
    assert "sales.public.customers.ssn" in answers
    assert "analyst sees mart.main.profiles.tax_id in the clear" in answers
    assert "unchecked: mart.main.mailing.ssn" in answers
    assert "1 exposure among 2 roles; 1 place unchecked" in result.stderr
