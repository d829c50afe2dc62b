statement: "In the half of features that fire less often, crowding's rho with collateral is above 0.1."
source: "The Kaggle notebook 'Is Decoder Crowding Real, or Just Frequency in Disguise?'"
group: headline
statistic:
  x: crowding
  y: collateral
  half: {column: frequency, side: low}
holds: {above: 0.1}
# Shown, not tested: the size is the claim notebook-low-firing.
reported: {value: 0.651, studies: [gpt2-small-notebook]}
