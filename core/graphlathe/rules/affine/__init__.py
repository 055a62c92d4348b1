"""Linear maps that join their neighbours."""

from graphlathe.rules.affine import blocks, folding, products

rule = folding.rule + products.rule + blocks.rule
