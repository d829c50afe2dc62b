statement: Firing frequency does not predict collateral.
source: "Duan, arXiv:2606.08365 (about 0, as the Kaggle notebook quotes it)"
group: headline
statistic: {x: frequency, y: collateral}
reported:
  value: 0
  n: 300
  studies: all
known_failures:
  gpt2-small-notebook: The notebook itself finds 0.248 under this protocol.
