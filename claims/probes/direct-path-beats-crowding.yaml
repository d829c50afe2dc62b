statement: "The direct path has a higher rho with collateral than crowding has."
source: Ours, not the sources'
group: probes
statistic:
  x: direct_path
  y: collateral
  minus: {x: crowding}
holds: {above: 0}
