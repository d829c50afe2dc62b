statement: The frequency correlation is higher on padded contexts than on packed ones.
source: Ours, not the sources'
group: probes
statistic:
  x: frequency_padded
  y: collateral_padded
  minus: {x: frequency_packed, y: collateral_packed}
holds: {above: 0}
