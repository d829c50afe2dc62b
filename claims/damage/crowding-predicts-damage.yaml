statement: "Crowding's rho with damage is above 0.1."
source: Ours, not the sources'
group: damage
statistic: {x: crowding, y: damage}
holds: {above: 0.1}
