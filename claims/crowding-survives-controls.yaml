statement: Crowding predicts collateral with frequency and magnitude held fixed.
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: headline
statistic: {x: crowding, y: collateral, controls: [frequency, act_mag]}
holds: {above: 0.1, retains: 0.5}
reported:
  value: 0.569
  n: 300
  studies: [gpt2-small, gpt2-small-notebook, gpt2-small-unpadded]
