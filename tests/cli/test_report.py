import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import bayesnb as bnb
from bayesnb.cli.report import columns, render_report

SCRIPT, TITLE, COLUMN, LEVEL = (
    "<script>document.write(1)</script>",
    "</title><i>a&b.csv",
    '"><u>$x$',
    "</svg>[bold]",
)
CLASSES = [SCRIPT, "_hidden", "病気"]


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, name, attributes):
        self.tree.start(name, dict(attributes))
        if name == "meta":
            self.tree.end(name)

    def handle_endtag(self, name):
        self.tree.end(name)

    def handle_data(self, text):
        self.tree.data(text)


def parse(page):
    parser = Parser()
    parser.feed(page)
    return parser.tree.close()


def cells(root, name):
    return [[cell.text for cell in row] for row in root.iterfind(f".//table[@id='{name}']/tbody/tr")]


def articles(root):
    return {article[0].text: article for article in root.find(".//div[@id='columns']")}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat([0, 1, 2], [30, 18, 12]))
    columns = {
        COLUMN: rng.normal(y),
        "level": np.where(rng.random(60) < 0.2 + 0.3 * y, LEVEL, "plain"),
        "same": 1.0,
        "note": np.array(["red fox", "blue fox", "green fox"])[np.where(rng.random(60) < 0.6, y, 0)],
        "kind": np.array(CLASSES)[y],
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, 61))


@pytest.fixture(scope="module")
def report(table):
    return render_report(table, "kind", title=TITLE, folds=3, families={"note": bnb.Text()})


def test_the_scores_are_those_of_compare(table, report):
    expected = bnb.compare(table, "kind", folds=3, families={"note": bnb.Text()})
    pd.testing.assert_frame_equal(report[0], expected)
    shown = {row[0]: row[2] for row in cells(parse(report[1]), "scores")}
    assert shown == {k: f"{row.log_loss:.3f} ± {row.log_loss_se:.3f}" for k, row in expected.iterrows()}


def test_confusion_and_rows_are_scikit_learns_held_out_predictions(table):
    page = render_report(table[[COLUMN, "kind"]], "kind", title="", methods=["zero_r", bnb.Point(ddof=0)])[1]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    proba = cross_val_predict(GaussianNB(), table[[COLUMN]], table.kind, cv=folds, method="predict_proba")
    proba, root = pd.DataFrame(proba, table.index, CLASSES), parse(page)
    counts = [list(map(int, row[1:-1])) for row in cells(root, "confusion")]
    assert counts == confusion_matrix(table.kind, proba.idxmax(axis=1)).tolist()
    assert [row[:4] for row in cells(root, "doubtful")] == [
        [str(table.index.get_loc(row) + 1), table.kind[row], proba.loc[row].idxmax(), f"{top:.1%}"]
        for row, top in proba.max(axis=1).nsmallest(10).items()
    ]
    of_truth = pd.Series({row: proba.loc[row, kind] for row, kind in table.kind.items()})
    assert cells(root, "mistakes")[0][0] == str(of_truth.argmin() + 1)
    assert (root.find(".//p[@id='never']") is None) == (proba.idxmax(axis=1).nunique() == 3)


def test_each_column_has_its_plot_or_words_and_its_weight(table, report):
    shown = articles(parse(report[1]))
    summary = bnb.fit(table, "kind", method="calibrated", families={"note": bnb.Text()}).summary()
    assert (
        shown["level"][1].text
        == f"Categorical, weight {summary.weight[summary.column == 'level'].iloc[0]:.2f}"
    )
    assert {name for name, article in shown.items() if article.find("svg") is not None} == {COLUMN, "level"}
    assert "no evidence" in shown["same"][2].text
    assert shown["note"].findall(".//td")[1].text.startswith("blue")


def test_the_page_refers_to_nothing_outside_itself(report):
    root = parse(report[1])
    links = [v for node in root.iter() for k, v in node.items() if k.endswith(("href", "src"))]
    assert all(link.startswith("#") for link in links)
    assert report[1].count("url(") == report[1].count("url(#")
    assert "@import" not in report[1]


def test_zero_r_alone_on_weighted_training_rows():
    table = pd.DataFrame({"x": [1, 2, 3], "y": list("aab"), "w": [1, 1.5, 4]})
    root = parse(render_report(table, "y", title="", methods=["zero_r"], folds=1, sample_weight="w")[1])
    assert cells(root, "confusion") == [["a", "0", "2.5", "2.5"], ["b", "0", "4", "4"]]
    assert "flatters" in root.find(".//header/p").text
    assert root.find(".//div[@id='columns']") is None


def test_columns_past_the_limit_are_listed(table, monkeypatch):
    monkeypatch.setattr(columns, "MOST_PLOTS", 1)
    root = parse(render_report(table.drop(columns="note"), "kind", title="", methods=["point"])[1])
    assert list(articles(root)) == [COLUMN]
    assert cells(root, "others") == [["level", "Categorical", "1.00"], ["same", "Gaussian", "1.00"]]


def in_chromium(page, tmp_path):
    """The page as a browser has read it. Its picture is left in page.png."""
    (tmp_path / "report.html").write_text(page, "utf-8")
    command = [
        *["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"],
        *["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"],
        *[f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'page.png'}"],
        *["--window-size=1100,1400", "--dump-dom", (tmp_path / "report.html").as_uri()],
    ]
    return parse(subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode())


def test_chromium_draws_the_plots_and_reads_users_text_as_text(report, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    root = in_chromium(report[1], tmp_path)

    assert root.find(".//title").text == f"{TITLE}: naive Bayes report"
    assert root.find(".//h1").text == TITLE
    assert not {"script", "i", "u"} & {node.tag for node in root.iter()}
    assert [row[0] for row in cells(root, "confusion")] == CLASSES
    assert {*CLASSES, COLUMN, LEVEL} <= {node.text for node in root.iterfind(".//svg//text")}
    assert COLUMN in [row[0] for row in cells(root, "importance")]
    pixels = (imread(tmp_path / "page.png")[..., :3] * 255).round()
    for colour in [(255, 127, 14), (44, 160, 44), (214, 39, 40)]:  # of the methods, and only in plots
        assert (pixels == colour).all(-1).sum() > 100


def test_long_labels_leave_room_for_the_plots():
    rows = np.arange(48)
    levels = [f"{'長い' * 30}{k % 2}" for k in rows // 6]
    table = pd.DataFrame({"level": levels, "y": [f"a rather long class, no {k % 6}" for k in rows]})
    # Matplotlib warns if the labels squeeze the axes to nothing.
    root = parse(render_report(table, "y", title="", methods=["point"], folds=2)[1])
    assert "長い" * 9 + "長…" in {node.text for node in root.iterfind(".//svg//text")}


def test_each_class_has_its_curves(report):
    root = parse(report[1])
    assert cells(root, "ranking")[1][2] == "{:.3f} ± {:.3f}".format(
        *report[0].loc["point"].filter(like="roc_auc")
    )
    for name in ("ROC", "Precision and recall"):
        texts = [node.text for node in root.iterfind(f".//svg[@aria-label='{name}']//text")]
        assert sum(text.endswith(("_hidden", "病気")) for text in texts) == 2


def test_columns_left_out_and_a_class_never_predicted_are_named():
    table = pd.DataFrame({"x": [0, 1] * 12, "id": 1, "ward": np.arange(24) // 4, "y": list("bbba" * 6)})
    options = {"families": {"id": None, "x": bnb.Bernoulli()}, "groups": "ward", "folds": 2, "repeats": 2}
    table.loc[[3, 15], "x"] = 0
    root = parse(render_report(table, "y", title="", left_out=[SCRIPT], methods="posterior", **options)[1])
    design, left_out = (node.text for node in root.findall(".//header/p")[:2])
    assert "has not seen its group, in 4 folds" in design
    assert left_out == f"Columns left out of the evidence: “{SCRIPT}”, “id”, “ward”."
    assert "never predicts “a”." in root.find(".//p[@id='never']").text
    assert cells(root, "confusion") == [["a", "0", "6", "6"], ["b", "0", "18", "18"]]
    assert "“a” against the rest" in {node.text for node in root.iterfind(".//svg//text")}


def test_a_row_is_named_by_its_position_alone():
    sizes = [50.5, *(np.arange(39) % 2 + 0.0123456), 1.0123456]  # the last is among the others' class
    people = [f"person{i}@example.org" for i in range(41)]
    table = pd.DataFrame({"size": sizes, "kind": ["a", *"ab" * 19, "a", "a"]}, people)
    weight = [0, *[1] * 40]
    page = render_report(table, "kind", title="", methods=["posterior"], sample_weight=weight)[1]
    assert "example.org" not in page
    assert ".0123456" not in page
    assert cells(parse(page), "mistakes")[0][:3] == ["41", "a", "b"]
