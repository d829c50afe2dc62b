statement: The direct path predicts collateral better than crowding does.
source: Ours, not the sources'
group: probes
statistic:
  x: direct_path
  y: collateral
  minus: {x: crowding}
holds: {above: 0}
