"""Linear maps that join their neighbours."""

from graphlathe.rules.affine import folding, products

rule = folding.rule + products.rule
