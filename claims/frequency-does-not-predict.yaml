statement: "Firing frequency does not predict collateral: rho is within ±0.2 and, under the paper's protocol, matches its value of about 0."
source: "Duan, arXiv:2606.08365 (about 0, as the Kaggle notebook quotes it)"
group: headline
statistic: {x: frequency, y: collateral}
holds: {above: -0.2, below: 0.2}
reported:
  value: 0
  n: 300
  studies: [gpt2-small]
known_failures:
  gpt2-small-notebook: The notebook itself finds 0.248 under this protocol, and the follow-up 0.229.
  gpt2-small-unpadded: The follow-up's three samples give 0.110, 0.230 and 0.285, and 0.206 pooled.
