statement: "On Pythia-70M, the direct logit norm's rho with collateral is above 0.1 and, under the paper's protocol, matches its 0.391."
source: "Duan, arXiv:2606.08365, Table 2 (second-hand, as yashb98/sae-steering-collateral-residualization quotes it)"
group: paper
studies: [pythia-70m]
statistic: {x: logit_l2, y: collateral}
holds: {above: 0.1}
reported:
  value: 0.391
  n: 300
  studies: [pythia-70m]
