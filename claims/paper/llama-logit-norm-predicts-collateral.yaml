statement: "On Llama-3.1-8B, the direct logit norm's rho with collateral is above 0.1 and, under the paper's protocol, matches its 0.464."
source: "Duan, arXiv:2606.08365, Table 2 (second-hand, as yashb98/sae-steering-collateral-residualization quotes it)"
group: paper
studies: [llama-3.1-8b]
statistic: {x: logit_l2, y: collateral}
holds: {above: 0.1}
reported:
  value: 0.464
  n: 300
  studies: [llama-3.1-8b]
