statement: The frequency correlation is higher at alpha 1 than under the paper's rule for the coefficient.
source: Ours, not the sources'
group: probes
statistic:
  x: frequency_alpha_one
  y: collateral_alpha_one
  minus: {x: frequency_alpha_global, y: collateral_alpha_global}
holds: {above: 0}
