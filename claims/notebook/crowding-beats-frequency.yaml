statement: "Crowding's rho with collateral, less frequency's, is above 0."
source: "The Kaggle notebook (a margin of 0.30) and Duan, arXiv:2606.08365 (0.43 to 0.47)"
group: notebook
statistic:
  x: crowding
  y: collateral
  minus: {x: frequency}
holds: {above: 0}
# No variance is given for the margin, so it is shown and not tested.
reported: {value: 0.30, studies: [gpt2-small-notebook]}
