use super::*;

const LIMIT: usize = 64 << 10;

#[test]
fn an_expression_matches_the_whole_names_that_it_does_in_re2() {
    for (expression, matched, unmatched) in [
        ("orders", "orders", "orders-eu"),
        ("a|b|", "", "ab"),
        (r"(^eu\..*)|(^us-\d+)", "us-12", "us-12a"),
        (r"[\w-.]+", "a_1-.", "a/"),
        (r"[\d-z]+", "1-z", "a"),
        ("[a-c-e]+", "b-e", "d"),
        ("[a-z&&b]+", "a&", "A"),
        ("[[a]+", "[a", "]"),
        ("[[a]b]", "ab]", "b"),
        ("[]a]+", "]a", "b"),
        ("[^]a]", "b", "]"),
        ("[+--]+", "+,-", "."),
        ("[a~~b]+", "a~b", "c"),
        (r"\Qa.b\E.*", "a.b-1", "axb-1"),
        (r"\Qab\E+", "abb", "abab"),
        (r"\\Q|\Qa.", "a.", "ab"),
        ("a{,2}|{b}|c{1|d{01}", "a{,2}", "d"),
        ("a{2}b{1,}?c{0,1}", "aabb", "abc"),
        (r"\141\55\0?\x62\x{63}", "a-bc", "141"),
        ("[[:alpha:][:digit:]][[:^lower:]]", "aB", "ab"),
        ("[:alpha:]", "p", "b"),
        ("(?P<1st>a)(?<next>b)", "ab", "a"),
        (r"\pL\p{Lu}\PL\p{^Greek}[\p{Pd}\pN]\P{^Latin}", "aB1.-z", "ab1.-z"),
        (r"\p{Han}|[^\x00-\x{10ffff}]|\x{d800}|a", "a", ""),
        (r"\_\-\ \<a\>\é", "_- <a>é", "_- aé"),
        ("(?i)[[:upper:]]b(?-i)c", "aBc", "aBC"),
        ("(a(?i)b|c)d", "Cd", "CD"),
        (r"(?i:[^a]\x{212a})", "bK", "Ak"),
        ("(?U)a+(?)b*(?s)*", "aabb", "b"),
        (r"\A^*a\b-\B-$+\z", "a--", "a-"),
        ("(?s:.).", "\na", "a\n"),
        (r"\s", "\x0c", "\x0b"),
    ] {
        let pattern = NamePattern::new(expression, LIMIT).unwrap_or_else(|error| panic!("{expression}: {error}"));
        assert_eq!((pattern.matches(matched), pattern.matches(unmatched)), (true, false), "{expression}");
    }
}

#[test]
fn what_re2_refuses_is_refused() {
    let malformed = r"( a)|(b (a)\1 \8 (?=a) (?!a) (?<=a) (?<!a) (?>a) (?#a) (?x)a (?u)a (?R)a (?-)a (?i-:a) (?i--s) * a|* (*)
        a** a*+ a??? a{2}{3} a{+ a{2,1} a{1001} a{99999999999} {2} [ [] [^] [a [z-a] [a-\d] [\b] [\Qa\E] [[:word]:]] [[:vowel:]]
        \ \E \Z \C \e \h \u0041 \x4 \x+4 \x{} \x{110000} \p \p{} \p{L \pX \p{Alpha} \p{latin} (?P<>a) (?P<a.b>a)
        (?P<a>a)(?P<a>b) (?P=a)";
    for expression in malformed.split_whitespace() {
        let outcome = NamePattern::new(expression, LIMIT);
        assert!(matches!(outcome, Err(InvalidPattern::Malformed(_))), "{expression}: {outcome:?}");
    }
}

#[test]
fn what_would_take_too_much_is_refused() {
    let nested = "(".repeat(15_000) + &")".repeat(15_000);
    for expression in ["(a{1000}){1000}", "(((){1000}){1000}){1000}", &nested, &r"\W".repeat(15_000)] {
        assert_eq!(NamePattern::new(expression, LIMIT).err(), Some(InvalidPattern::TooLarge));
    }
    assert!(NamePattern::new("orders.*", LIMIT).unwrap().bytes() < 5000);
}

#[test]
fn whatever_parses_compiles() {
    let tokens: Vec<_> =
        r"a Z é - . ^ $ | ( ) (?i) (?m: [ [^ ] [: :] * ? { {2} {0,} , } \ \Q \E \b \W \p \x 0 7 L && ~~"
            .split(' ')
            .collect();
    let (mut random, mut compiled) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..10_000 {
        let expression: String = (0..random.usize(..8)).map(|_| *random.choice(&tokens).unwrap()).collect();
        let outcome = NamePattern::new(&expression, LIMIT);
        assert_ne!(outcome.as_ref().err(), Some(&InvalidPattern::TooLarge), "{expression}");
        compiled += usize::from(outcome.is_ok());
    }
    assert!(compiled > 2000, "only {compiled} were valid");
}
