"""The promotion gate. A model replaces the champion only with the same classes, same meaning and no worse scores.

`limits` checks absolute thresholds, `contract` the classes and their meaning, and `quality` the scores against the
champion's. `judge` combines them into a `verdict`. docs/gate.md gives the rules.
"""
