statement: Crowding predicts collateral in the half of features that fire more often.
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: headline
statistic:
  x: crowding
  y: collateral
  half: {column: frequency, side: high}
holds: {above: 0.1}
reported:
  value: 0.449
  n: 150
  studies: [gpt2-small, gpt2-small-notebook, gpt2-small-unpadded]
