"""Checks the numbers in a written report's sentences against its CSV tables.

It reads only the page and the CSV files, and imports nothing from placelens. A number that no rule here
attributes to a cell is a failure, so a new kind of sentence needs a new rule.
"""

import html
import re
from collections import Counter
from pathlib import Path

import pandas as pd

NUMBER = r"[+−]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+−]\d+)?%?"
ESTIMATE = rf"(?P<value>{NUMBER})(?: \(95% CI (?P<low>{NUMBER}) to (?P<high>{NUMBER})\))?"
CHANGE = rf"{NUMBER}(?: lower| higher)?|no difference"
DIFFERENCE = rf" \((?P<value>{CHANGE})(?:, 95% CI (?P<low>{CHANGE}) to (?P<high>{CHANGE}))?\)"
NAME = r"“(?P<name>.*?)”"
# Names, settings and definitions, whose digits are not results.
NON_RESULTS = (
    r"“.*?”|95% (CI|confidence|of the randomised)|[Tt]op-3|\(L2\)|Weights average 1|Split: .*"
    r"| where .*?(?=, as used|, with 95%|\. A larger)|randomised 9,999 times"
    r"|fewer than \d+ (of the split|captions)"
    r"|is under [\d.]+%|their \S+ vectors|Photos by .*|Part \d+ of \d+"
)


def strip_tags(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def assert_rounds_to(text, actual):
    """Asserts that `actual` equals `text` to the precision that `text` has. "0.2 lower" is -0.2."""
    if text == "no difference":
        assert actual == 0
        return
    text = re.sub(r"(.*) lower", r"-\1", text).removesuffix(" higher")
    digits = text.replace("−", "-").replace(",", "").removesuffix("%")
    mantissa, _, exponent = digits.partition("e")
    tolerance = 0.5 * 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2]))
    scale = 100 if text.endswith("%") else 1
    assert abs(float(digits) - scale * actual) <= tolerance * (1 + 1e-6), f"{text} is not {actual}"


def get_interval(row, column):
    return row.get(f"{column} low"), row.get(f"{column} high")


class Sentence:
    """A sentence, and the positions of its numbers that have been checked."""

    def __init__(self, text):
        self.text = text
        self.checked_positions = set()

    def find_all(self, pattern):
        return list(re.finditer(pattern, self.text))

    def check_number(self, match, group, actual):
        assert_rounds_to(match[group], actual)
        self.checked_positions.update(range(*match.span(group)))

    def check_estimate(self, match, row, column):
        self.check_number(match, "value", row[column])
        if match["low"]:
            assert match["low"] != match["high"], f"an interval has no width: {self.text}"
            for group, limit in zip(("low", "high"), get_interval(row, column), strict=True):
                self.check_number(match, group, limit)

    def check_overlap(self, left_interval, right_interval):
        overlaps = left_interval[0] <= right_interval[1] and right_interval[0] <= left_interval[1]
        assert ("intervals overlap" in self.text) == overlaps, self.text

    def assert_all_checked(self):
        positions = self.checked_positions.union(
            *(range(*match.span()) for match in self.find_all(NON_RESULTS))
        )
        unchecked = [match[0] for match in self.find_all(r"\d+") if match.start() not in positions]
        assert not unchecked, f"{unchecked} are in no table: {self.text}"


def select_row(table, column, value):
    (index,) = table.index[table[column].astype(str) == value]
    return table.loc[index]


def find_named_column(table, text):
    """Returns the column of `table` that `text` mentions first, outside names."""
    text = re.sub("“.*?”", "", text).lower()
    columns = [column for column in table if column.lower() in text and f"{column} low" in table]
    columns = columns or [column for column in table.select_dtypes("number") if column.lower() in text]
    return min(columns, key=lambda column: (text.index(column.lower()), -len(column)))


def check_model_finding(sentence, table):
    metric = find_named_column(table.drop(columns="Difference", errors="ignore"), sentence.text)
    table = table.assign(name=table["Model"].str.replace(r"^(Baseline|Ablation): ", "", regex=True))
    pattern = rf"(?:(?P<relation>lower|higher|different) at )?{ESTIMATE} for (?P<role>[^“]*){NAME}"
    first_match, *other_matches = sentence.find_all(pattern)
    assert first_match["name"] == table["name"][0]
    sentence.check_estimate(first_match, table.loc[0], metric)
    for match in sentence.find_all(rf"” on (?P<count>{NUMBER}) held-out"):
        sentence.check_number(match, "count", table["Tested"][0])
    relations = set()
    for match in other_matches:
        row = select_row(table, "name", match["name"])
        sentence.check_estimate(match, row, metric)
        if difference := re.compile(DIFFERENCE).match(sentence.text, match.end()):
            sentence.check_estimate(difference, row, "Difference")
            if row["Tested"] == table["Tested"][0]:
                assert_rounds_to(difference["value"], row[metric] - table[metric][0])
        low, high = get_interval(row, "Difference")
        relation = None if pd.isna(low) else "lower" if high < 0 else "higher" if low > 0 else "different"
        assert match["relation"] in (relation, None), sentence.text
        relations.add(relation)
        if "baseline" in match["role"]:
            assert row[metric] == table[metric][table["Model"].str.startswith("Baseline: ")].max()
            assert high < 0 if sentence.text.startswith("The photos help") else True
            assert high >= 0 if sentence.text.startswith("No gain") else True
        elif match["role"]:
            other_runs = table[metric][1:][table["Encoder"].notna()]
            assert row[metric] == (other_runs.max() if "best" in match["role"] else other_runs.min())
    assert relations == {"different"} or not sentence.text.startswith("No difference was detected")
    assert relations == {"lower"} or not re.search("” did (best|better):", sentence.text)
    assert ("higher" in relations) == ("was outperformed" in sentence.text) or "baseline" in sentence.text


def check_range(sentence, matches, cells, all_values):
    """Checks that the two `matches` are the `cells`, as (row, column), and the extremes of `all_values`."""
    for match, (row, column) in zip(matches, cells, strict=True):
        sentence.check_estimate(match, row, column)
    values = [row[column] for row, column in cells]
    assert (values[0], values[-1]) == (all_values.min(), all_values.max()), sentence.text
    if len(matches) == 2 and all(match["low"] for match in matches):
        sentence.check_overlap(*(get_interval(*cell) for cell in cells))


def check_breakdown_finding(sentence, table):
    column = model = sentence.find_all(NAME)[0]["name"]
    if "Model" in table:
        table = table[table["Model"] == model]
        column = find_named_column(table, sentence.text)
    matches = sentence.find_all(f"{ESTIMATE} for {NAME}")
    cells = [(select_row(table, table.columns[0], match["name"]), column) for match in matches]
    check_range(sentence, matches, cells, table[column])


def check_transfer_finding(sentence, table):
    matches = sentence.find_all(f"{ESTIMATE} when trained on {NAME} and tested on “(?P<tested>.*?)”")
    cells = [
        (select_row(table, "Trained on", match["name"]), f"Tested on {match['tested']}") for match in matches
    ]
    check_range(sentence, matches, cells, table.filter(regex="^Tested on .*(?<! low)(?<! high)$").stack())


def check_period_finding(sentence, table):
    row = select_row(table, table.columns[0], sentence.find_all(NAME)[0]["name"])
    matches = sentence.find_all(f"{ESTIMATE} in {NAME}")
    period = table.columns[1].removeprefix("Lowest ")
    extremes = ["Lowest", "Highest"][: len(matches)]
    assert [match["name"] for match in matches] == [str(row[f"{extreme} {period}"]) for extreme in extremes]
    cells = [(row, f"{extreme} share") for extreme in extremes]
    check_range(sentence, matches, cells, row[["Lowest share", "Highest share"]])


def check_spillover_finding(sentence, table):
    row = select_row(table, "Outcome", "False positives")
    (match,) = sentence.find_all(rf"({NUMBER}) of the ({NUMBER}) .* against ({NUMBER}) .*\(p = ({NUMBER})\)")
    for group, column in enumerate(["Bordering", "Count", "Bordering by chance", "p"], 1):
        sentence.check_number(match, group, row[column])
    assert sentence.text.startswith("More often") == (row["p"] < 0.05)


def check_region_finding(sentence, table):
    (column,) = table.filter(regex="^Most common")
    is_single = ~table[column].str.contains(" = |^(?:suppressed, or )?none$") & (
        table.iloc[:, 0] != "(unknown)"
    )
    if pairs := sentence.find_all(f"{NAME} in “(?P<region>.*?)”"):
        expected_pairs = table.loc[is_single, [table.columns[0], column]].to_numpy().tolist()
        assert [[pair["region"], pair["name"]] for pair in pairs] == expected_pairs
        sentence.checked_positions.update(*(range(*pair.span()) for pair in pairs))
        return
    counts = Counter(table[column][is_single])
    sentence.check_number(sentence.find_all(rf"Of the ({NUMBER})")[0], 1, counts.total())
    for match in sentence.find_all(rf"{NAME} in (?P<count>\d+)"):
        assert counts[match["name"]] == max(counts.values())
        sentence.check_number(match, "count", counts.pop(match["name"]))
    for match in sentence.find_all(r"another in (\d+)"):
        sentence.check_number(match, 1, counts.total())


def check_share_finding(sentence, table):
    column = find_named_column(table, sentence.text)
    table = table[table.iloc[:, 0] != "(no class)"]
    matches = sentence.find_all(f"{ESTIMATE} for {NAME}")
    rows = [select_row(table, table.columns[0], match["name"]) for match in matches]
    assert [row[column] for row in rows] == table[column].dropna().nlargest(2).tolist()
    for match, row in zip(matches, rows, strict=True):
        sentence.check_estimate(match, row, column)
    if len(rows) == 2:
        sentence.check_overlap(*(get_interval(row, column) for row in rows))


def select_finding_check(table):
    checks = {
        "Trained on": check_transfer_finding,
        "Outcome": check_spillover_finding,
        "Lowest share": check_period_finding,
        "All photos": check_region_finding,
        "Encoder": check_model_finding,
        "Share": check_share_finding,
        "Estimated share": check_share_finding,
    }
    return next((check for column, check in checks.items() if column in table), check_breakdown_finding)


def check_caption(sentence, file, earlier_tables, directory):
    """Checks the counts in the caption of `file`. `earlier_tables` has the tables so far, by file stem."""

    def get_latest_table(column):
        return next(table for table in reversed(earlier_tables.values()) if column in table)

    for match in sentence.find_all(rf"p = ({NUMBER})"):
        sentence.check_number(match, 1, get_latest_table("p")["p"][0])
    for match in sentence.find_all(rf"Where the ({NUMBER}) (photo pairs|photos) were taken"):
        sentence.check_number(
            match, 1, get_latest_table(match[2].capitalize())[match[2].capitalize()].iloc[-1]
        )
    for match in sentence.find_all(rf"among the ({NUMBER}) held-out"):
        left, right = (name["name"] for name in sentence.find_all(NAME)[:2])
        table = next(
            table for table in earlier_tables.values() if {left, right} <= set(table.get("Model", ()))
        )
        sentence.check_number(
            match, 1, min(select_row(table, "Model", name)["Tested"] for name in (left, right))
        )
    for pattern, column in (
        (rf"among the ({NUMBER}) photos", "total"),
        (rf"audit of ({NUMBER}) of", "audited"),
    ):
        for match in sentence.find_all(pattern):
            cells = pd.read_csv(directory / f"tables/{Path(file).stem}-cells.csv")
            sentence.check_number(
                match, 1, cells[column][cells["region"].isna() & cells["period"].isna()].max()
            )
    for match in sentence.find_all(rf"words in ({NUMBER}) captions"):  # no table has it, but it bounds one
        assert int(match[1].replace(",", "")) >= pd.read_csv(directory / "tables/words.csv")["captions"].max()
        sentence.checked_positions.update(range(*match.span(1)))
    # test_findings.py compares this count with the figure.
    for match in sentence.find_all(r"Not shown: .* (\d+) more"):
        sentence.checked_positions.update(range(*match.span(1)))


def check_report(page_path):
    """Checks every finding and caption of the report. Returns the answers by question."""
    directory = Path(page_path).parent
    page = re.sub(r'src="data:[^"]*"', "", Path(page_path).read_text())
    tables_by_stem = {}
    tables_by_anchor = {}
    pattern = r'(?s)<figure(?: id="([\w-]+)")?>.*?<figcaption><b>.*?</b>(.*?)<a class="file" href="(.*?)"'
    for anchor, caption, file in re.findall(pattern, page):
        if anchor:
            table = pd.read_csv(directory / html.unescape(file), dtype={0: str})
            tables_by_stem[Path(file).stem] = tables_by_anchor[anchor] = table
        sentence = Sentence(strip_tags(caption))
        check_caption(sentence, file, tables_by_stem, directory)
        sentence.assert_all_checked()

    assert page.index("Summary of findings") < page.index("<figure")
    answers = {}
    for question, answer, link in re.findall(r"(?s)<li><b>(.*?)</b> <span>(.*?)</span>(.*?)</li>", page):
        sentence = Sentence(strip_tags(answer))
        assert not re.search(r"\. [A-Z]", re.sub("“.*?”", "", sentence.text)), "an answer is one sentence"
        if anchor := re.search(r'href="#(.*?)"', link):
            table = tables_by_anchor[anchor[1]]
            select_finding_check(table)(sentence, table)
            assert sentence.checked_positions, sentence.text
        sentence.assert_all_checked()
        assert strip_tags(question) not in answers, f"{question} is asked twice"
        answers[strip_tags(question)] = sentence.text
    assert answers
    return answers
