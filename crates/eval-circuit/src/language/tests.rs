use super::*;
use crate::Plan;

/// Runs a batch, each of whose rows has a value for each input, and gives such rows of outputs.
fn run_all(text: &str, rows: &[Vec<u128>]) -> Vec<Vec<u128>> {
    let plan = Plan::of(&compile(text).unwrap()).unwrap();
    let column = |(at, port): (usize, &crate::Port)| {
        let bytes = |row: &Vec<u128>| row[at].to_le_bytes()[..port.bytes()].to_vec();
        Vec::from_iter(rows.iter().flat_map(bytes))
    };
    let inputs = Vec::from_iter(plan.head.inputs().iter().enumerate().map(column));
    let outputs = plan.evaluate(
        rows.len(),
        &Vec::from_iter(inputs.iter().map(|it| &it[..])),
        &[],
    );
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rfold(0, |sum, &byte| sum << 8 | u128::from(byte))
    };
    let row = |row| {
        let value = |all: &[u8]| number(all.chunks(all.len() / rows.len()).nth(row).unwrap());
        outputs.iter().map(|all| value(all)).collect()
    };
    (0..rows.len()).map(row).collect()
}

fn run(text: &str, inputs: &[u128]) -> Vec<u128> {
    run_all(text, &[inputs.into()]).remove(0)
}

#[test]
fn each_operator_agrees_with_rust_at_every_size() {
    let mut random = fastrand::Rng::with_seed(1);
    for (width, is_signed) in [1, 2, 7, 8, 33, 64, 127, 128]
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let own = format!("{}{width}", if is_signed { 'i' } else { 'u' });
        let all = u128::MAX >> (128 - width);
        let signed = |bits: u128| (bits << (128 - width)).cast_signed() >> (128 - width);
        let mut pick = || match random.u8(..6) {
            0 => [0, 1, all, all >> 1, all ^ all >> 1][random.usize(..5)],
            1 | 2 => (random.u128(..) & all) >> random.u32(..width),
            _ => random.u128(..) & all,
        };
        let rows = Vec::from_iter((0..200).map(|_| vec![pick(), pick(), pick() & 255]));
        let expressions = "a+b a-b a*b a/b a%b a&b a|b a^b -a !a a<<n a>>n a==b a!=b a<b a<=b a>b a>=b a<b?a:b a>>1";
        let mut text = format!("input a: {own}; input b: {own}; input n: u8;");
        for (at, expression) in expressions.split(' ').enumerate() {
            text += &format!("output o{at} = {expression};");
        }
        for (row, found) in rows.iter().zip(run_all(&text, &rows)) {
            let (a, b, n) = (row[0], row[1], row[2] as u32);
            let (x, y) = (signed(a), signed(b));
            let order = if is_signed { x.cmp(&y) } else { a.cmp(&b) };
            let (quotient, rest) = match (b, is_signed) {
                (0, _) => (all, a),
                (_, true) => (x.wrapping_div(y) as u128, x.wrapping_rem(y) as u128),
                (_, false) => (a / b, a % b),
            };
            let right = |n| {
                if is_signed {
                    x.unbounded_shr(n) as u128
                } else {
                    a.unbounded_shr(n)
                }
            };
            let mut expected = vec![a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b)];
            expected.extend([quotient, rest, a & b, a | b, a ^ b, a.wrapping_neg(), !a]);
            expected.extend([a.unbounded_shl(n), right(n)]);
            let tests = [
                order.is_eq(),
                order.is_ne(),
                order.is_lt(),
                order.is_le(),
                order.is_gt(),
                order.is_ge(),
            ];
            expected.extend(tests.map(u128::from));
            expected.extend([if order.is_lt() { a } else { b }, right(1)]);
            expected.iter_mut().for_each(|value| *value &= all);
            assert_eq!(found, expected, "{own} {row:x?}");
        }
    }
}

#[test]
fn loops_arrays_and_branches_sort() {
    let text = "
        let n = 2 * 2;
        input xs: [u8; n];
        for round in 0..n {
            for i in 0..n - round {
                if i == 0 {
                } else if xs[i - 1] > xs[i] {
                    let kept = xs[i];
                    xs[i] = xs[i - 1];
                    xs[i - 1] = kept;
                }
            }
        }
        for never in 3..3 { xs[9] = 0; }
        output sorted = xs;
        output ends = [xs[0], xs[n - 1],];
        output top = xs[3][7];";
    assert_eq!(run(text, &[0x05_f0_01_22]), [0xf0_22_05_01, 0xf0_01, 1]);
}

#[test]
fn only_the_first_branch_that_holds_takes_effect() {
    let text = "
        input x: u4;
        let kind: u8 = 0;
        if x < 4 { kind = 1; x = 15; if x[0] { kind = kind + 10; } }
        else if x < 8 { let y: u8 = 1; y = y + 1; kind = y; }
        else if 1 { kind = 3; }
        else if nonsense { more nonsense }
        else { kind = 4; }
        output kind = kind;
        output sign: i3 = x == 15 ? -4 : x > 7 ? 3 : 0;";
    assert_eq!(
        [0, 5, 9].map(|x| run(text, &[x])),
        [[11, 4], [2, 0], [3, 3]]
    );
}

#[test]
fn precedence_and_casts_are_rusts() {
    let text = "input a: i8;
        output wide = a as u16; output narrow = a as u4; output zeros = a as u8 as i16;
        output order = 1 + a * 2 << 1 & 0x7e | 0b1; output test = a & 1 == 0 && -a as u8 > 1_0 || 0;";
    let constants = "input a: u1; output o = [300 as u8, -1 as u8];";
    assert_eq!(run(constants, &[0]), [0xff2c]);
    let a = -20i8;
    let order = ((1 + a * 2) << 1 & 0x7e | 1) as u128;
    assert_eq!(run(text, &[0xec]), [0xffec, 0xc, 0xec, order, 1]);
}

#[test]
fn an_error_gives_its_line_and_cause() {
    let deep = format!("output o = {}a;", "(".repeat(10_000));
    let negated = format!("output o = {}a;", "-".repeat(10_000));
    let blocks = "if a[0] {".repeat(1000);
    for (text, cause) in [
        ("output o = b;", "`b` is not declared"),
        ("output o = a + 256;", "256 does not fit in u8"),
        ("output o = a + -1;", "-1 does not fit in u8"),
        ("output o: u9 = a + a;", "expected u9, and found u8"),
        ("output o = a[0] ? 1 : 2;", "has no width"),
        ("output o = a & !1;", "`!` of a constant"),
        ("output o = a[8];", "u8 has no index 8"),
        ("output o = a[a];", "has to be a constant"),
        ("output o = a >> (a as i8);", "expected u8, and found i8"),
        ("output o = a < a < a;", "do not chain"),
        ("output o = [a; 2] + [a; 2];", "is an array"),
        ("output o = [a; 9000];", "from 1 to 8192 elements"),
        ("output o = a + 1 / 0;", "1 / 0 has no value"),
        ("output o = a", "ends where `;` should be"),
        ("output o = a $ 1;", "'$' has no meaning"),
        ("input a: u8;", "already an input"),
        ("input b: u129;", "is no type"),
        ("let n = 0; n = a;", "cannot change"),
        ("if a { }", "expected u1, and found u8"),
        ("if 1 { input b: u8; }", "inside braces"),
        ("for i in 0..a { }", "has to be a constant"),
        ("for i in 0..1 << 100 { }", "steps to compile"),
        (
            "let b = a as u128 - 1; for i in 0..99 { b = b * b; }",
            "makes over 1048576 gates",
        ),
        ("# harmless\routput o = a;", "could hide code"),
        ("# \u{202e}", "could hide code"),
        (&deep, "nested over 64"),
        (&negated, "nested over 64"),
        (&blocks, "nested over 64"),
    ] {
        let flaw = compile(&format!("input a: u8;\n\n{text}\n")).unwrap_err();
        assert!(
            flaw.line == Some(3) && flaw.cause.contains(cause),
            "{cause}: {flaw}"
        );
    }
}

#[test]
fn the_hash_follows_the_tokens_alone() {
    let hash = |text| hash(text).unwrap();
    let plain = hash("input a: u8; output o = a;");
    assert_eq!(
        plain,
        hash("\u{feff}# Why\r\n\r\ninput\ta:u8;\r\noutput o=a; // So\r\n")
    );
    assert_ne!(plain, hash("input a: u9; output o = a;"));
    assert_ne!(hash("a < < b"), hash("a << b"));
    let expected = blake3::derive_key("sealion-eval program 1", b"input a : u8 ; output o = a ; ");
    assert_eq!(plain, expected);
}

#[test]
fn damaged_programs_compile_or_are_refused() {
    let text = "input a : [ u8 ; 4 ] ; input b : i16 ; let s : u8 = 0 ; for i in 0 .. 4 { if a [ i ] > 3 \
        { s = s + a [ i ] * 2 ; } else { s = b < 0 ? 1 : 2 ; } } output o = [ s , ! s ] ; \
        output p = ( b / - b ) >> s as u4 ;";
    let words = Vec::from_iter(text.split_whitespace());
    let mut random = fastrand::Rng::with_seed(2);
    let mut compiled = 0;
    for _ in 0..5000 {
        let mut changed = words.clone();
        for _ in 0..random.usize(1..3) {
            changed[random.usize(..words.len())] = words[random.usize(..words.len())];
        }
        if let Ok(plan) = compile(&changed.join(" ")).and_then(|it| Plan::of(&it)) {
            assert_eq!(plan.evaluate(1, &[], &[]).len(), plan.head.outputs().len());
            compiled += 1;
        }
    }
    assert!(compiled > 50, "{compiled}");
}
