"""A tour of `convgen.formulas`: the size puzzles of convolutions, answered from one relation.

python examples/formulas_tour.py
"""

import sympy

import convgen


def main() -> None:
    print("1. A formula comes with the steps to it.\n")
    plain = convgen.formulas(dims=1)
    for step in plain.steps["output_size"]:
        print(f"   {step.text}\n      {step.formula.lhs} = {step.formula.rhs}")
    print(f"   So output_size = {plain['output_size']}")

    print("\n2. A stride takes several input sizes to one output size. To get back, say which.\n")
    for size in (9, 10):
        values = plain.evaluate(size, kernel_size=3, stride=2, padding=1)
        (output,), (extra,) = values["output_size"], values["output_padding"]
        print(f"   {size} -> {output}, and back with output_padding={extra}")

    print("\n3. The weight gradient is a convolution too, and may give more taps than there are.\n")
    values = convgen.formulas(1, grad="weight").evaluate(12, kernel_size=4, stride=3)
    print(f"   12 inputs, 4 taps, stride 3: drop the last {values['weight_crop'][0]}")

    print("\n4. PyTorch's usual 2x upsampling lies one pixel off transposed 'same'.\n")
    upsampling = convgen.formulas(1, transposed=True, grad="forward")
    for options in ({"padding": 1, "output_padding": 1}, {"padding": "same"}):
        values = upsampling.evaluate(8, kernel_size=3, stride=2, **options)
        (size,), (before,) = values["output_size"], values["pad_before"]
        print(f"   {options}: 8 -> {size}, cropping {before} before")

    print("\n5. The formulas are SymPy's, so they can be specialised.\n")
    same = convgen.formulas(1, padding="same")["same_padding"]
    special = same.subs({"kernel_size": 3, "stride": 2, "dilation": 1})
    print(f"   'same' padding of 3 taps at stride 2: {special}")

    print("\n6. Double backward is made of the three ordinary passes.\n")
    double = convgen.formulas(1, grad="double")
    for name in ("double_input", "double_weight", "double_grad_output"):
        terms = sympy.Add.make_args(double[name])
        arrays = (sorted(str(it.base) for it in term.atoms(sympy.Indexed)) for term in terms)
        print(f"   {name} = {' + '.join(map(' * '.join, arrays))}")


if __name__ == "__main__":
    main()
