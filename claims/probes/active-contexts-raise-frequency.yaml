statement: The frequency correlation is higher on a feature's most active contexts than on random ones.
source: Ours, not the sources'
group: probes
statistic:
  x: frequency
  y: collateral_most_active
  minus: {y: collateral_random}
holds: {above: 0}
