statement: "Collateral at the study's alpha, which is 1 unless it is changed, has a rho with damage above 0.1."
source: Ours, not the sources'
group: damage
statistic: {x: collateral, y: damage}
holds: {above: 0.1}
