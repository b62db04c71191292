"""Whether a model may replace the champion. A promotion promises the same classes, with the same meaning, and no worse.

`limits` holds what a model must meet alone, `contract` the classes and their meaning, and `quality` the comparison of
scores. `judge` puts them together as a `verdict`. docs/gate.md gives the rules.
"""
