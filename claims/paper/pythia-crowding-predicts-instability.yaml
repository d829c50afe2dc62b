statement: "On Pythia-70M, crowding's rho with signed stability is below -0.1 and, under the paper's protocol, matches its -0.360."
source: "Duan, arXiv:2606.08365, Table 2 (second-hand, as yashb98/sae-steering-collateral-residualization quotes it)"
group: paper
studies: [pythia-70m]
statistic: {x: crowding, y: stability}
holds: {below: -0.1}
reported:
  value: -0.36
  n: 300
  studies: [pythia-70m]
