from fuseline.frontends.onnx.registry import OPERATORS
from scripts.operator_table import DOMAINS, PAGE


def test_the_page_lists_every_formula():
    """Run `python -m scripts.operator_table` after adding one."""
    listed = {
        line.split()[1] for line in PAGE.read_text().splitlines() if "formula |" in line or "formula;" in line
    }
    assert {name for domain, name in OPERATORS if domain in DOMAINS} == listed
