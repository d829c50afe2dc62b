statement: "With frequency and magnitude held fixed, crowding's rho with damage is above 0.1 and at least half of the raw one."
source: Ours, not the sources'
group: damage
statistic: {x: crowding, y: damage, controls: [frequency, act_mag]}
holds: {above: 0.1, retains: 0.5}
