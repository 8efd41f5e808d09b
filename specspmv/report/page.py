"""A tuning as one piece of HTML, which needs no script, no network and no other file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

from matplotlib.figure import Figure

from specspmv.formats.shared_sums import Loads
from specspmv.plan import Plan
from specspmv.report import canvas, figures, measure
from specspmv.report.measure import Traffic
from specspmv.report.regions import IN_CODE, Region, regions
from specspmv.tuned.explain import describe, duration
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuning.record import Tuning

FEW_NONZEROS = 2000  # scipy multiplies so many in less time than it takes to call
MOST_BARS = 10
LONGEST_BAR = 1.6  # times scipy's or the winner's, so that one slow plan does not flatten the rest
_ORIGINS = {
    "measured": "The search timed its candidates on this matrix.",
    "predicted": "The plan was predicted, so no rival was timed.",
    "cache": "The plan came from the cache, so no rival was timed in this run.",
    "forced": "The caller chose the method or the plan, so no other method was timed.",
}


def document(tuned: TunedMatrix, title: str) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<title>{escape(title)}</title>\n<body style="margin: 0">\n'
        f"{fragment(tuned, title)}\n</body>\n</html>\n"
    )


def fragment(tuned: TunedMatrix, title: str) -> str:
    """The report as an HTML fragment, whose styles do not affect the page around it."""
    problem, product = tuned.problem, tuned.product
    ours, scipy = measure.traffic(problem, product)
    tuning, found = measure.timed(tuned), regions(problem, product)
    roof = measure.roof(product, sum(ours)) if problem.nnz else None
    style = files("specspmv.report").joinpath("page.css").read_text("utf-8")
    lines = [f"<style>\n{style}</style>", '<div class="specspmv">', *_heading(tuned, title)]
    if roof is None:
        lines += ["<p>The matrix has no entries, so there is nothing to draw or to compare.</p>"]
    else:
        with canvas.style():
            lines += [
                _cards(tuned, tuning, sum(ours), roof),
                *_caveats(tuned, found),
                *_sparsity(tuned, found),
                *_shared_sums(tuned),
                *_candidates(tuned, tuning),
                *_bandwidth(tuning, ours, scipy, roof, product.plan.threads),
                *_payback(tuning),
            ]
    return "\n".join([*lines, "</div>"])


def _heading(tuned: TunedMatrix, title: str) -> Iterator[str]:
    problem, product = tuned.problem, tuned.product
    yield f"<h1>{escape(title)}</h1>"
    yield (
        f"<p>{problem.rows:,} × {problem.cols:,}, {problem.nnz:,} nonzeros, "
        f"{problem.matrix.dtype}, {escape(str(problem.semiring))}, "
        f"for {escape(product.target.cpu)}<br><code>{escape(describe(product.plan))}</code></p>"
    )


def _cards(tuned: TunedMatrix, tuning: Tuning, moved: int, roof: float) -> str:
    stored, csr = (held.nbytes / tuned.problem.nnz for held in (tuned.product, tuned.problem))
    ours, scipy = _seconds(tuning)
    count = tuning.break_even
    cards = (
        (f"{scipy / ours:.2f}×", "scipy's speed"),
        (duration(ours), f"per multiply<br>scipy: {duration(scipy)}"),
        (f"{stored:.1f} B", f"per nonzero<br>CSR: {csr:.1f} B"),
        (f"{moved / ours / roof:.0%}", f"of bandwidth<br>roof: {roof / 1e9:.3g} GB/s"),
        (f"{count:,}", "multiplies to<br>break even") if count else ("never", "breaks even"),
    )
    cells = "".join(f"<div><b>{figure}</b>{meaning}</div>" for figure, meaning in cards)
    return f'<div class="cards">{cells}</div>'


def _caveats(tuned: TunedMatrix, found: Sequence[Region]) -> Iterator[str]:
    """Warnings for when the headline figures would look better than the result is."""
    if tuned.problem.nnz < FEW_NONZEROS:
        yield "<p>At this size, most of scipy's time is the cost of its call from Python.</p>"
    if any(region.values == IN_CODE for region in found):
        yield "<p>This plan keeps entries in its machine code, whose bytes are not counted.</p>"


def _sparsity(tuned: TunedMatrix, found: Sequence[Region]) -> Iterator[str]:
    rows = [
        (
            f'<span class="swatch" style="background: {figures.colour(i)}"></span>'
            f"{escape(region.loop)}<small>values: {escape(region.values)}</small>",
            f"{region.rows:,}",
            f"{region.nnz:,}<small>{_percent(region.nnz / tuned.problem.nnz)}</small>",
            f"{region.nbytes / region.nnz:.1f}",
        )
        for i, region in enumerate(found)
    ]
    yield "<h2>Encodings</h2>"
    yield "<p>Colour shows the loop that multiplies each row. Darker cells hold more entries.</p>"
    yield '<div class="row"><div>'
    yield _image(figures.sparsity(found, tuned.product.shape), "The nonzeros, by encoding")
    yield "</div><div>"
    yield _table(("Encoding", "Rows", "Nonzeros", "Bytes each"), rows)
    yield "</div></div>"


def _shared_sums(tuned: TunedMatrix) -> Iterator[str]:
    if tuned.product.plan.method == "cse":
        loads, entries = Loads.of(tuned.product.parts[0].arrays), tuned.problem.nnz
        yield "<h2>Shared sums</h2>"
        yield (
            "<p>Each distinct product is made once, and so is each sum that several rows share. "
            f"That leaves {sum(loads) / entries:.2f} loads for each entry.</p>"
        )
        yield _image(figures.loads(loads, entries), "The loads, with shared sums and without")


def _candidates(tuned: TunedMatrix, tuning: Tuning) -> Iterator[str]:
    (ours, scipy), chosen = _seconds(tuning), tuned.product.plan
    trials = sorted(tuning.trials, key=lambda trial: trial.seconds)
    seconds = {trial.plan: trial.seconds for trial in trials} | {chosen: ours}
    said = [_ORIGINS[tuning.source]]
    if tuning.source == "cache":
        said += ["If it was timed when it was chosen, these are those times."]
    if len(seconds) > MOST_BARS:
        said += [f"These are the winner and its nearest rivals, of {len(seconds)} plans."]
    if min(seconds.values()) < ours:
        said += [
            "A rival can show a shorter time and still have lost: it shows its best time of the "
            "search, but had to beat the leader side by side, and clearly. The winner shows its "
            "last time, taken beside scipy."
        ]
    yield f"<h2>Candidates</h2><p>{' '.join(said)}</p>"
    yield from _bars(seconds, chosen, scipy)
    if trials:
        rows = [
            (escape(describe(trial.plan)), duration(trial.seconds), duration(trial.build_seconds))
            for trial in trials
        ]
        table = _table(("Plan", "Multiply", "Build"), rows)
        yield f"<details><summary>Every trial ({len(trials)})</summary>{table}</details>"


def _bars(seconds: Mapping[Plan, float], chosen: Plan, scipy: float) -> Iterator[str]:
    """The candidates' times, in HTML so that long plan names wrap on a narrow screen."""
    plans = sorted(seconds, key=lambda plan: (plan != chosen, seconds[plan]))[:MOST_BARS]
    bars = [(describe(p), seconds[p], "chosen" if p == chosen else "rival") for p in plans]
    bars += [("scipy", scipy, "scipy")]
    longest = min(max(taken for _, taken, _ in bars), LONGEST_BAR * max(scipy, seconds[chosen]))
    for name, taken, role in bars:
        method, _, settings = escape(name).partition(" ")
        mark = " (chosen)" if role == "chosen" else ""
        look = f"bar {role}{' cut' if taken > longest else ''}"
        yield (
            f'<div class="{look}"><span><b>{method}{mark}</b> {settings}</span>'
            f'<div><div><i style="width: {min(taken / longest, 1):.1%}"></i></div>'
            f"<em>{duration(taken)}</em><em>{scipy / taken:.2f}×</em></div></div>"
        )


def _bandwidth(
    tuning: Tuning, ours: Traffic, scipy: Traffic, roof: float, threads: int
) -> Iterator[str]:
    our_seconds, scipy_seconds = _seconds(tuning)
    readers = "one thread" if threads == 1 else f"{threads} threads"
    yield (
        f"<h2>Bytes and bandwidth</h2><p>A multiply moves {figures.size(sum(ours))}. The roof is "
        f"how fast {readers} can just read that much, from whichever cache or memory holds it. "
        "Near the roof only fewer bytes can help. Far below it, time goes on instructions, on "
        "scattered reads of x, or on the call itself. scipy runs on one thread.</p>"
    )
    if sum(ours) / our_seconds > roof:
        yield "<p>The roof was timed at another moment, so on a busy machine it can be passed.</p>"
    rates = figures.bandwidth(sum(ours) / our_seconds, sum(scipy) / scipy_seconds, roof)
    yield '<div class="row">'
    yield f"<div>{_image(figures.bytes_moved(ours, scipy), 'Bytes moved by one multiply')}</div>"
    yield f"<div>{_image(rates, f'Bandwidth, under a roof of {roof / 1e9:.3g} GB/s')}</div>"
    yield "</div>"


def _payback(tuning: Tuning) -> Iterator[str]:
    (ours, scipy), count = _seconds(tuning), tuning.break_even
    outcome = "The kernel is no faster than scipy, so that is never repaid."
    if count:
        outcome = f"Each multiply saves {duration(scipy - ours)}, so {count:,} multiplies repay it."
    yield '<h2>Break-even</h2><div class="row">'
    yield f"<p>Set-up took {duration(tuning.seconds)}. {outcome}</p><div>"
    yield _image(figures.payback(tuning.seconds, ours, scipy, count), "Time against multiplies")
    yield "</div></div>"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _seconds(tuning: Tuning) -> tuple[float, float]:
    assert tuning.multiply_seconds is not None and tuning.scipy_seconds is not None
    return tuning.multiply_seconds, tuning.scipy_seconds


def _image(figure: Figure, description: str) -> str:
    return f'<img alt="{escape(description)}" src="{canvas.data_address(figure)}">'


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """An HTML table. The cells must be escaped already."""
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"
